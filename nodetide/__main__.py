from nodetide.cli import main

main(prog_name="nodetide")
