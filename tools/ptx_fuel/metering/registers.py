"""The registers that the meter adds to a function."""

FUEL = "%__fuel_owed"  # spent, and not yet added to any total
PATH = "%__fuel_path"  # a hash of the path so far
IDLE = "%__fuel_trips"  # like FUEL, for trips that cost nothing
SCALE = "%__fuel_scale"  # log2 of SLICE
SLICE = "%__fuel_slice"  # the FUEL at which a thread pays and looks at the limit
SLOT = "%__fuel_slot"  # the local address where a callee leaves the account

# Scratch: each snippet writes these before it reads them.
A, B, C, D = (f"%__fuel_r{number}" for number in range(4))
X, Y, Z = (f"%__fuel_d{number}" for number in range(3))
P, Q = (f"%__fuel_p{number}" for number in range(2))

DECLARATIONS = (
    f".reg .b32 {FUEL}, {PATH}, {IDLE}, {SCALE}, {SLICE}, {SLOT}, %__fuel_r<4>;",
    ".reg .b64 %__fuel_d<3>;",
    ".reg .pred %__fuel_p<2>;",
)
