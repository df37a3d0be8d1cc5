from loadaware.cli import main

main()
