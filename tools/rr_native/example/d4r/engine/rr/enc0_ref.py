"""Stand-in: enc0_ref.py CAPTURE FRAME OUT.npz --extract DUMP.npz"""

import sys

from enc1_ref import save_weights

match sys.argv[1:]:
    case [capture, frame, out, "--extract", dump]:
        save_weights("enc0", capture, frame, out, dump)
    case _:
        sys.exit(__doc__)
