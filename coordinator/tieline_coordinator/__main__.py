from tieline_coordinator.cli import main

main(prog_name="coordinator")
