//! From facts about a kernel to findings.
