//! The table of rules.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use crate::rules::{self, About};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(into = "&str")]
pub enum Rule {
    MisalignedWorkgroup,
    MisalignedAccess,
    OutOfBounds,
    UnguardedIndex,
    HostPointer,
    UnsupportedFeature,
    InvalidLaunch,
    DivergentBarrier,
    DataRace,
    UninitializedRead,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Note,
    /// The fault needs a value that nobody stated, and the binary shows that its author meant something else.
    Warning,
    /// The fault follows from what the binary and the launch file state.
    Error,
}

impl Rule {
    pub const ALL: [Self; 10] = [
        Self::MisalignedWorkgroup,
        Self::MisalignedAccess,
        Self::OutOfBounds,
        Self::UnguardedIndex,
        Self::HostPointer,
        Self::UnsupportedFeature,
        Self::InvalidLaunch,
        Self::DivergentBarrier,
        Self::DataRace,
        Self::UninitializedRead,
    ];

    fn about(self) -> &'static About {
        match self {
            Self::MisalignedWorkgroup => &rules::misaligned::WORKGROUP,
            Self::MisalignedAccess => &rules::misaligned::ACCESS,
            Self::OutOfBounds => &rules::out_of_bounds::ABOUT,
            Self::UnguardedIndex => &rules::unguarded_index::ABOUT,
            Self::HostPointer => &rules::host_pointer::ABOUT,
            Self::UnsupportedFeature => &rules::unsupported_feature::ABOUT,
            Self::InvalidLaunch => &rules::invalid_launch::ABOUT,
            Self::DivergentBarrier => &rules::divergent_barrier::ABOUT,
            Self::DataRace => &rules::data_race::ABOUT,
            Self::UninitializedRead => &rules::uninitialized_read::ABOUT,
        }
    }

    pub fn name(self) -> &'static str {
        self.about().name
    }

    /// One line.
    pub fn summary(self) -> &'static str {
        self.about().summary
    }

    /// What the rule means, with an example and its fix, in Markdown.
    pub fn explanation(self) -> &'static str {
        self.about().explanation
    }

    /// The labelled case that the explanation's example is from.
    pub fn example_case(self) -> &'static str {
        self.about().example_case
    }
}

impl From<Rule> for &str {
    fn from(rule: Rule) -> Self {
        rule.name()
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|rule| rule.name().eq_ignore_ascii_case(name));
        found
            .ok_or_else(|| format!("there is no rule `{name}`; the rules are {}", Self::ALL.map(Self::name).join(", ")))
    }
}
