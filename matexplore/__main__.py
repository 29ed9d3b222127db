from matexplore.cli.app import main

main()
