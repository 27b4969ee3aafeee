from soit_site.cli import main

main()
