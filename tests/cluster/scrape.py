import urllib.request

from prometheus_client.parser import text_string_to_metric_families


def scrape(address):
    """Every sample that a server exports."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}/metrics") as page:
        families = text_string_to_metric_families(page.read().decode())
        return [sample for family in families for sample in family.samples]
