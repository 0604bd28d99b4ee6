//! Which back ends `FERRY_DEVICE` lets a program try. The first of them that has a device gets it.

use device::{Chosen, Provider, images};
use events::Needs;

const VARIABLE: &str = "FERRY_DEVICE";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// Not set: as libgomp does.
    GpuOrHost,
    Auto,
    Host,
    Named(&'static str),
}

impl Choice {
    fn parse(text: &str, providers: &[Provider]) -> Option<Self> {
        let named = providers.iter().map(|provider| (provider.name, Self::Named(provider.name)));
        let all: Vec<_> = named.chain([("auto", Self::Auto), ("host", Self::Host)]).collect();
        sys::env::parse_keyword(text, &all)
    }

    pub fn read(providers: &[Provider]) -> Self {
        sys::env::setting(VARIABLE, |text| Self::parse(text, providers)).unwrap_or(Self::GpuOrHost)
    }

    /// The same, with no complaint about a wrong value.
    pub fn peek(providers: &[Provider]) -> Self {
        sys::env::setting(VARIABLE, |text| Some(Self::parse(text, providers))).flatten().unwrap_or(Self::GpuOrHost)
    }

    pub fn chosen(self) -> Chosen {
        if matches!(self, Self::GpuOrHost | Self::Auto) { Chosen::ByDefault } else { Chosen::ByName }
    }

    pub fn tries(self, provider: &Provider, has_asked_for_gpu: bool) -> bool {
        let has_image = || provider.machines.iter().any(|&machine| !images::registered(machine).is_empty());
        match self {
            // Any other program without an image keeps to the host, where its regions must run anyway.
            Self::GpuOrHost => {
                !provider.is_stand_in && (has_image() || has_asked_for_gpu || (provider.serves_without_image)())
            }
            Self::Auto => has_image() || provider.is_stand_in && (provider.serves_without_image)(),
            Self::Host => false,
            Self::Named(name) => name == provider.name,
        }
    }

    pub fn insists_on(self, provider: &Provider) -> bool {
        self == Self::Named(provider.name) || self == Self::Auto && events::needs(Needs::ANY_DEVICE)
    }
}
