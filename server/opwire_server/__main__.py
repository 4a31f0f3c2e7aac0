from opwire_server._cli import main

main()
