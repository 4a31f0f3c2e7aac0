import sys

from opwire._cli import main

sys.exit(main())
