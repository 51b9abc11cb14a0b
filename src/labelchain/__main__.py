from labelchain._cli.app import main

main()
