"""Real GPU code, from the pinned clang. It needs no ROCm."""

import subprocess

from rocm_jax_support import pinned

KERNEL = """
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, __SIZE_TYPE__, void *);
extern "C" __attribute__((global)) void NAME(int *cells) { cells[__builtin_amdgcn_workitem_id_x()] += 1; }
"""


def run(program, *arguments, **options):
    return subprocess.check_output([pinned.clang() / program, *arguments], **options).decode()


def compile_kernel(output, gpu_targets, *options, name="increment"):
    source = output.with_name(output.name + ".hip")
    output.parent.mkdir(parents=True, exist_ok=True)
    source.write_text(KERNEL.replace("NAME", name))
    architectures = [f"--offload-arch={target}" for target in gpu_targets.split()]
    run("clang++", "-x", "hip", "-nogpuinc", "-nogpulib", "-O1", *architectures, *options, source, "-o", output)
    source.unlink()
    return output


def library(output, gpu_targets, *options):
    return compile_kernel(output, gpu_targets, "-shared", "-fPIC", "-no-hip-rt", *options)


def listed_by_the_bundler(bundle):
    """The targets that clang-offload-bundler finds in a file."""
    identifiers = run("clang-offload-bundler", "--list", "--type=o", f"--input={bundle}").split()
    return sorted(each.partition("--")[2] for each in identifiers if not each.startswith("host-"))


def fat_binary(library_path):
    section = library_path.with_suffix(".fatbin")
    run("llvm-objcopy", f"--dump-section=.hip_fatbin={section}", library_path, library_path.with_suffix(".copy"))
    return section
