from tieline_agents.cli import main

main(prog_name="agent")
