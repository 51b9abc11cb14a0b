from labelchain._commands.cli.app import main

main()
