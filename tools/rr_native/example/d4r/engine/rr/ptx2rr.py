"""Stand-in: ptx2rr.py MODULE.ptx OUT.comp. It prints the bindings."""

import sys

module, out = sys.argv[1:]
with open(module) as ptx:
    textures, surfaces = ptx.read().split("\n")[1].split()[2:]
lines = ["#version 460", "layout(local_size_x = 32) in;"]
images = [("", f"uniform sampler2D T{offset}") for offset in textures.split(",")]
for offset, _, layout in (surface.partition(":") for surface in surfaces.split(",")):
    images.append((f", {layout}", f"writeonly uniform image2D S{offset}"))
lines += [f"layout(binding = {binding}{layout}) {image};" for binding, (layout, image) in enumerate(images, 3)]
first, last = images[0][1].split()[-1], images[-1][1].split()[-1]
lines += ["void main() {", "#ifdef RR_GFX11", "    barrier();", "#endif"]
lines += [f"    imageStore({last}, ivec2(0), texelFetch({first}, ivec2(0), 0));", "}", ""]
with open(out, "w") as shader:
    shader.write("\n".join(lines))
print(textures, surfaces)
