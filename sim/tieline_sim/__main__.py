from tieline_sim.cli import main

main(prog_name="sim")
