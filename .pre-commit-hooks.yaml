- id: kscan
  name: kscan
  description: Find memory and launch bugs in the SPIR-V and PTX modules of a commit
  entry: kscan
  language: rust
  files: (?i)\.(spv|ptx)$
  # kscan uses every core itself, and merges a bug across the files of one run.
  require_serial: true
