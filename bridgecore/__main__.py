from bridgecore.cli.main import main

main()
