from gpuforge.automation.program import main

main()
