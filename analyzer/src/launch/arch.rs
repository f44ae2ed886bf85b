//! CUDA's architectures: which code runs on which, and how much shared memory each has.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// CUDA 13 calls `sm_101` by the name `sm_110`.
const RENAMED: (u32, u32) = (101, 110);

/// A CUDA architecture such as `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Arch {
    pub number: u32,
    /// `a` ties code to one architecture, and `f` to one family.
    suffix: Option<char>,
}

impl Arch {
    /// Whether code built for this architecture runs on `device`.
    pub fn runs_on(self, device: Self) -> bool {
        let [own, device] = [self, device].map(Self::current_number);
        match self.suffix {
            Some('a') => device == own,
            Some(_) => device / 10 == own / 10 && device >= own,
            None => device >= self.number,
        }
    }

    /// Whether code for it runs on no other architecture.
    pub fn is_exclusive(self) -> bool {
        self.suffix == Some('a')
    }

    /// The most that one block can have.
    pub fn shared_bytes(self) -> Option<u64> {
        let kibibytes: u64 = match self.current_number() {
            ..70 => 48,
            70 | 72 => 96,
            75 => 64,
            80 | 87 => 163,
            86 | 89 | 120 | 121 => 99,
            90 | 100 | 103 | 110 => 227,
            _ => return None,
        };
        Some(kibibytes << 10)
    }

    fn current_number(self) -> u32 {
        if self.number == RENAMED.0 { RENAMED.1 } else { self.number }
    }
}

impl FromStr for Arch {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let lower = name.to_ascii_lowercase();
        let digits = lower.strip_prefix("sm_").or(lower.strip_prefix("compute_")).unwrap_or_default();
        let suffix = digits.chars().last().filter(|last| matches!(last, 'a' | 'f'));
        let number = digits[..digits.len() - usize::from(suffix.is_some())].parse();
        Ok(Self { number: number.map_err(|_| format!("`{name}` is not an architecture such as `sm_90`"))?, suffix })
    }
}

impl TryFrom<String> for Arch {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl From<Arch> for String {
    fn from(arch: Arch) -> Self {
        arch.to_string()
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "sm_{}{}", self.number, self.suffix.map(String::from).unwrap_or_default())
    }
}
