from django_idempotency.probe import main

raise SystemExit(main())
