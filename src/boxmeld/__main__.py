import sys

from boxmeld.cli import main

sys.exit(main())
