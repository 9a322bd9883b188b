"""The registers that the meter adds to a function. ptxas drops those that a function does not use."""

# These live as long as the function.
FUEL = "%__fuel_owed"  # the fuel counter: what the thread has spent and not yet added to a total
SLICE = "%__fuel_slice"  # how much it may owe before it pays and looks at the limit
PATH = "%__fuel_path"  # a hash of its path so far
KERNEL = "%__fuel_kernel"  # the number of the kernel that it is charged to, where each has its own total
TRIPS = "%__fuel_trips"  # how many of its trips and calls may have cost nothing
TOP = "%__fuel_top"  # where its stack began
DEFERRED = "%__fuel_deferred"  # what it owes only if it reaches a `ret` that TIG's script reports at
LINES = "%__fuel_lines"  # the address of its shard of the line counters

# Each snippet writes these before it reads them.
OWED, HASH, A, B, C, D = (f"%__fuel_r{number}" for number in range(6))
X, Y, Z = (f"%__fuel_d{number}" for number in range(3))
P, Q = (f"%__fuel_p{number}" for number in range(2))

DECLARATIONS = (
    f".reg .b32 {FUEL}, {SLICE}, {PATH}, {KERNEL}, {TRIPS}, {TOP}, %__fuel_r<6>;",
    f".reg .b64 {DEFERRED}, {LINES}, %__fuel_d<3>;",
    ".reg .pred %__fuel_p<2>;",
)
