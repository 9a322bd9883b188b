"""Working out every repository of a checkout, and getting their commits. No checked-out file changes here."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from gpuforge.checkouts.git import Repository
from triton_pins.git import commits, mirror, submodules
from triton_pins.git.remote import Remote
from triton_pins.planning import urls
from triton_pins.planning.plan import Plan


class Target(NamedTuple):
    """One repository as it should be."""

    repository: Repository
    remote: Remote
    commit: str
    head: str
    children: list[submodules.Submodule]
    hipified: bool
    patches: dict[str, str]


def gather(plan: Plan, top: Repository, remote: Remote, commit: str, origins: set[str]) -> Iterator[Target]:
    """The top repository and then its submodules, parents first, each as soon as it has its commit.

    Each URL whose mirror is used is added to `origins`.
    """

    def submodule(parent: Target, child: submodules.Submodule) -> Target:
        repository = child.repository(parent.repository)
        trusted = parent.remote.trusted and urls.is_local(parent.remote.url) and urls.is_local(child.url)
        own = Remote(child.url, f"the submodule {child.path} of {parent.remote}", remote.retries, trusted)
        origins.add(child.url)
        mirror.supply(own, repository, child.commit, plan.depth or (1 if child.shallow else None))
        children = submodules.declared(repository, child.commit, child.url)
        return Target(repository, own, child.commit, child.commit, children, hipified=False, patches={})

    top.create()
    origins.add(remote.url)
    mirror.supply(remote, top, commit, plan.depth)
    with ThreadPoolExecutor(plan.jobs) as pool:
        stacking = pool.submit(commits.stack, top, commit, plan)
        try:  # Only a patch can change the submodules, so without one they are read meanwhile.
            declaring = stacking.result()[0] if plan.patches else commit
            children = submodules.declared(top, declaring, remote.url) if plan.submodules else []
        finally:
            head, patches = stacking.result()
        level = [Target(top, remote, commit, head, children, plan.commits_build_env, patches)]
        while level:
            pairs = [(parent, child) for parent in level for child in parent.children]
            for parent, child in pairs:  # This comes before the parent's checkout changes its configuration.
                child.repository(parent.repository).create(like=parent.repository)
            yield from level
            level = list(pool.map(lambda pair: submodule(*pair), pairs))
