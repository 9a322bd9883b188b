K = dict(shards=32, stride=256, bulk=True, uniform=True, version=True, unroll=True, check=True, dynamic=True)
