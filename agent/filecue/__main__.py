from filecue.cli.main import main

main()
