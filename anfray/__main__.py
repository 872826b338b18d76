from anfray.cli import main

main()
