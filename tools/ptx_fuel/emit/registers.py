"""The registers that the meter adds to a function."""

# These live as long as the function. Most functions need only the first two.
GAUGE = "%__fuel_gauge"  # see gauge.py
PATH = "%__fuel_path"  # a hash of the path so far
IDLE = "%__fuel_trips"  # how many trips have cost nothing
TOP = "%__fuel_top"  # where the stack began

# Scratch: each snippet writes these before it reads them.
FUEL, HASH, A, B, C, D = (f"%__fuel_r{number}" for number in range(6))
X, Y, Z = (f"%__fuel_d{number}" for number in range(3))
P, Q = (f"%__fuel_p{number}" for number in range(2))

DECLARATIONS = (
    f".reg .b32 {GAUGE}, {PATH}, {IDLE}, {TOP}, %__fuel_r<6>;",
    ".reg .b64 %__fuel_d<3>;",
    ".reg .pred %__fuel_p<2>;",
)
