from ibexd.cli.main import main

main()
