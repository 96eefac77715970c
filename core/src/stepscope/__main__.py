from stepscope.cli.entry import main

main()
