from ptx_fuel.cli import main

raise SystemExit(main())
