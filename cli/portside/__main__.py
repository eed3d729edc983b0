from portside.commands import main

main()
