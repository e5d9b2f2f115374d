from silva_bench.cli import main

raise SystemExit(main())
