from gpuforge.doors.program import main

main()
