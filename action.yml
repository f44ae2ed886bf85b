name: kscan
description: Find memory and launch bugs in compiled GPU kernels (SPIR-V and PTX)
branding:
  icon: search
  color: green

inputs:
  paths:
    description: Modules, libraries, executables or folders to scan, one on each line
    required: true
  options:
    description: Further options, such as `--deny warnings`, separated by spaces
    default: ""
  sarif:
    description: Also write a SARIF report to this file
    default: ""

runs:
  using: composite
  steps:
    - id: source
      name: Identify this version of kscan
      shell: bash
      working-directory: ${{ github.action_path }}
      run: |
        digest=$(find . -name '*.rs' -o -name 'Cargo.*' | sort | git hash-object --stdin-paths | git hash-object --stdin)
        echo "digest=$digest" >>"$GITHUB_OUTPUT"

    - id: cache
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/kscan
        key: kscan-${{ runner.os }}-${{ runner.arch }}-${{ steps.source.outputs.digest }}

    - name: Build kscan
      if: steps.cache.outputs.cache-hit != 'true'
      shell: bash
      run: cargo install --locked --path "$GITHUB_ACTION_PATH" --root "$RUNNER_TEMP/kscan"

    # Saved before the scan, which may fail the job.
    - if: steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/kscan
        key: ${{ steps.cache.outputs.cache-primary-key }}

    - name: Scan
      shell: bash
      env:
        PATHS: ${{ inputs.paths }}
        OPTIONS: ${{ inputs.options }}
        SARIF: ${{ inputs.sarif }}
      run: |
        read -ra arguments <<<"${OPTIONS//$'\n'/ } --"
        while IFS= read -r path; do
          if [[ $path ]]; then arguments+=("$path"); fi
        done <<<"$PATHS"
        kscan=$RUNNER_TEMP/kscan/bin/kscan
        if [[ $SARIF ]]; then "$kscan" --format sarif "${arguments[@]}" >"$SARIF" 2>/dev/null || true; fi
        "$kscan" --format github "${arguments[@]}"
