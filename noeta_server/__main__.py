from noeta_server.cli import main

main()
