"""`hermes`."""

import sys

from hermes_cli.main import main

sys.argv[0] = "/opt/hermes/bin/hermes"
sys.exit(main())
