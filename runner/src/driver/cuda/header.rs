//! Lowers the header of PTX that is newer than the driver or the device.
//!
//! A compiler writes its own `.version` whatever the code uses. The driver still refuses each instruction that it or
//! the device lacks, so a module loads under the lower header only if nothing else in it was new.

use std::ops::Range;

use kscan_analyzer::launch::Arch;
use kscan_analyzer::ptx::cursor::Cursor;

/// A version of PTX.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    major: u32,
    minor: u32,
}

impl Version {
    /// The newest that a driver reads, from the number that it gives for its CUDA: 12040 for 12.4.
    pub fn of_cuda(number: u32) -> Self {
        /// CUDA 11 came with PTX 7, and the two have risen together since.
        const MAJOR_LEAD: u32 = 4;
        match (number / 1000, number % 1000 / 10) {
            // CUDA 12.6 brought no new PTX.
            (12, minor @ 6..) => Self { major: 8, minor: minor - 1 },
            (major, minor) => Self { major: major.saturating_sub(MAJOR_LEAD), minor },
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let (major, minor) = text.split_once('.')?;
        Some(Self { major: major.parse().ok()?, minor: minor.parse().ok()? })
    }
}

/// The text, with a header that a driver for `newest` accepts on `device`.
pub fn retarget(ptx: &[u8], newest: Version, device: Arch) -> Vec<u8> {
    let Some(header) = Header::read(ptx) else { return ptx.to_vec() };
    let runs = header.arch.runs_on(device);
    if runs && header.version <= newest {
        return ptx.to_vec();
    }
    // An older version than the driver's might not know the device.
    let version = format!("{}.{}", newest.major, newest.minor);
    let arch = if runs { header.arch } else { device }.to_string();
    let between = &ptx[header.version_at.end..header.arch_at.start];
    [&ptx[..header.version_at.start], version.as_bytes(), between, arch.as_bytes(), &ptx[header.arch_at.end..]].concat()
}

struct Header {
    version: Version,
    version_at: Range<usize>,
    arch: Arch,
    arch_at: Range<usize>,
}

impl Header {
    fn read(ptx: &[u8]) -> Option<Self> {
        let mut cursor = Cursor::new(ptx, 0);
        let mut next = || {
            while cursor.eat(b',') {}
            let word = str::from_utf8(cursor.word()).ok().filter(|word| !word.is_empty())?;
            Some((word, cursor.at - word.len()..cursor.at))
        };
        let [(".version", _), (version, version_at), (".target", _)] = [next()?, next()?, next()?] else { return None };
        let (arch, arch_at) = std::iter::from_fn(next).find_map(|(word, at)| Some((word.parse().ok()?, at)))?;
        Some(Self { version: Version::parse(version)?, version_at, arch, arch_at })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_header_that_is_too_new_is_lowered() {
        for (cuda, header, expected) in [
            (13000, "8.0 .target sm_80", "8.0 .target sm_80"),
            (13000, "9.4 .target sm_80, debug", "9.0 .target sm_80, debug"),
            (12080, "9.0 .target sm_90a", "8.7 .target sm_90a"),
            (12040, "8.8 .target debug, sm_120", "8.4 .target debug, sm_90"),
            (13000, "8.6 .target sm_100a", "9.0 .target sm_90"),
        ] {
            let module = |header| format!("// .version 1.0\n.version {header}\n.address_size 64\n");
            let lowered = retarget(module(header).as_bytes(), Version::of_cuda(cuda), "sm_90".parse().unwrap());
            assert_eq!(String::from_utf8(lowered).unwrap(), module(expected));
        }
    }
}
