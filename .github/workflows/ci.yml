name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  list:
    runs-on: ubuntu-24.04
    outputs:
      sessions: ${{ steps.list.outputs.sessions }}
    steps:
      - uses: actions/checkout@v5
      - id: list
        shell: bash
        run: |
          sessions=$(./run --module nox --list --json --tags ci | jq -c '[.[].session]')
          echo "sessions=$sessions" >> "$GITHUB_OUTPUT"

  session:
    name: ${{ matrix.session }}
    needs: list
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        session: ${{ fromJSON(needs.list.outputs.sessions) }}
    env:
      SESSION: ${{ matrix.session }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # A test runs the last release, from the history.
      - run: sudo .ci/packages
      # The fault suite mounts small disks in a user namespace, which Ubuntu otherwise forbids.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: ./run --module nox --sessions "$SESSION"
      - if: startsWith(matrix.session, 'test')
        run: ./run --module nox --sessions "$SESSION" -- --slow

  msvc:
    name: hip_rebuild with MSVC
    runs-on: windows-2022
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Build and load both helpers
        shell: pwsh
        run: |
          $PSNativeCommandUseErrorActionPreference = $true
          $studio = & "${env:ProgramFiles(x86)}\Microsoft Visual Studio\Installer\vswhere.exe" -latest -property installationPath
          $msvc = Get-ChildItem "$studio\VC\Tools\MSVC" | Sort-Object { [version]$_.Name } | Select-Object -Last 1
          $sdk = "${env:ProgramFiles(x86)}\Windows Kits\10"
          $version = Get-ChildItem "$sdk\Include" -Filter "10.*" | Sort-Object { [version]$_.Name } | Select-Object -Last 1
          $options = "--msvc", $msvc.FullName, "--sdk", $sdk, "--sdk-version", $version.Name, "--load-test"
          python run rebuild --backend cuda @options
          python run rebuild --backend hip @options --clang-cl "$studio\VC\Tools\Llvm\x64\bin\clang-cl.exe"
