from headroom.cli import main

main(prog_name="headroom")
