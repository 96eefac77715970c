from stepscope.cli.app import main

main()
