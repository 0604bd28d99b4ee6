//! Whether the twin would be true to a program, and what happens where it would not.
//!
//! GCC has compiled the twin's code for the host, and the binary keeps no trace of what it has decided on the way. So the
//! command is asked, which reads the sources that the debug information names.

use std::collections::BTreeMap;
use std::sync::Mutex;

use device::{Chosen, Error, Result};
use events::{Event, Needs};
use map::HostAddr;
use report::survey::{Need, Survey};
use sys::loaded::{self, Object};
use sys::lock;

use super::{constructed, spawn};
use crate::elf::Sections;

const IN_GENERAL: &str = "the twin has run the host's code, with one gang and nothing that is compiled for a GPU alone. \
    A program with an nvptx image runs on ptx: see `ferry flags`";
const OTHER_DEVICES: &str = "`ferry flags` tells how to build for ptx, and `--device twin` insists";
const MOST_CAVEATS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Policy {
    /// Nobody has asked for the twin, so any doubt rules it out.
    Decline,
    /// The user has, so only a region that is certain to go wrong stops.
    Stop,
    /// A tool needs a device, and says in its summary where that may be wrong.
    Report,
}

/// What is known of the objects that are loaded. All of a program's twins share it.
pub struct Fitness {
    policy: Policy,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    objects: Vec<Object>,
    /// Each region that must not run, with its object's bias and the reason.
    unfit_regions: BTreeMap<HostAddr, (usize, String)>,
}

/// Whether some object has constructs for a device, or asks about devices.
pub fn program_uses_devices() -> bool {
    loaded::objects().iter().filter_map(Sections::of).any(|sections| sections.uses_devices)
}

impl Fitness {
    /// The error says why the program is not to have a twin.
    pub fn of_program(chosen: Chosen) -> std::result::Result<Self, String> {
        let policy = match chosen {
            _ if events::needs(Needs::ANY_DEVICE) => Policy::Report,
            Chosen::ByName => Policy::Stop,
            Chosen::ByDefault => Policy::Decline,
        };
        let this = Self { policy, known: Mutex::default() };
        this.examine_new_objects()?;
        if (policy, chosen) == (Policy::Report, Chosen::ByDefault) {
            events::emit(|| Event::Caveat(IN_GENERAL));
        }
        Ok(this)
    }

    /// For the libraries that come when it is too late to choose another device.
    pub fn refresh(&self) -> Result<()> {
        self.examine_new_objects().map_err(|why| {
            Error::new("the twin is in use, and a library that has been loaded since does not fit it")
                .note(why)
                .help("load the library before the first use of a device, or choose one with --device")
        })
    }

    pub fn admit(&self, region: HostAddr) -> Result<()> {
        let Some((_, why)) = lock(&self.known).unfit_regions.get(&region).cloned() else { return Ok(()) };
        Err(Error::new(format_args!("the twin cannot run this region: {why}"))
            .help("build the program with `ferry flags` and an nvptx offload compiler, and leave out `--device twin`"))
    }

    /// For an object whose constructors ran when nobody was taking notes.
    pub fn note_guessed_values(&self, object: &std::path::Path) {
        let name = object.file_name().unwrap_or_default().display();
        let text = format!(
            "the twin runs no constructors, so `declare target` objects of {name} get the host's present values"
        );
        if self.policy == Policy::Report { events::emit(|| Event::Caveat(&text)) } else { sys::diagnostics::warn(text) }
    }

    fn examine_new_objects(&self) -> std::result::Result<(), String> {
        let (objects, mut known) = (loaded::objects(), lock(&self.known));
        let is_known = |one: &&Object| known.objects.iter().any(|it| it.bias == one.bias && it.name == one.name);
        let (stayed, new): (Vec<&Object>, Vec<&Object>) = objects.iter().partition(is_known);
        known.unfit_regions.retain(|_, (bias, _)| stayed.iter().any(|object| object.bias == *bias));
        let new: Vec<(&Object, Sections)> = new.into_iter().filter_map(|it| Some((it, Sections::of(it)?))).collect();
        // A library without regions may still have functions that regions call.
        let is_relevant = new.iter().any(|(_, sections)| sections.uses_devices);
        let described: Vec<&Object> =
            new.iter().filter(|(_, sections)| is_relevant && sections.has_debug_information).map(|it| it.0).collect();
        let survey = if described.is_empty() { Some(Survey::default()) } else { spawn::survey(&described) };
        match self.policy {
            Policy::Decline => {
                let survey = survey.ok_or("`ferry survey` could not be run to examine the program")?;
                let has_flags = described.iter().zip(&survey.has_flags).filter(|it| *it.1).map(|it| it.0.bias);
                let doubt = lacks_flags(&new, &has_flags.collect::<Vec<_>>(), stayed.is_empty())
                    .or_else(|| doubt_in_sources(&survey))
                    .or_else(|| new.iter().find_map(|(object, sections)| doubt_in_binary(object, sections)));
                doubt.map_or(Ok(()), |doubt| Err(format!("{doubt}; {OTHER_DEVICES}")))?;
            }
            Policy::Stop => known.add_unfit_regions(survey.unwrap_or_default(), &described)?,
            Policy::Report => {
                let needs = survey.unwrap_or_default().needs.into_iter().map(|need| need.text).take(MOST_CAVEATS);
                for doubt in needs.chain(new.iter().filter_map(|(object, it)| doubt_in_binary(object, it))) {
                    let text = format!("the twin may not be true to the program: {doubt}");
                    events::emit(|| Event::Caveat(&text));
                }
            }
        }
        known.objects = objects;
        Ok(())
    }
}

impl Known {
    /// Fails if no region at all can run.
    fn add_unfit_regions(&mut self, survey: Survey, surveyed: &[&Object]) -> std::result::Result<(), String> {
        for Need { text, is_shared_memory, regions } in survey.needs {
            if is_shared_memory {
                return Err(text);
            }
            for (object, address) in regions.into_iter().filter_map(|it| Some((surveyed.get(it.0)?, it.1))) {
                let region = HostAddr(object.bias).plus(address as usize);
                self.unfit_regions.entry(region).or_insert_with(|| (object.bias, text.clone()));
            }
        }
        Ok(())
    }
}

/// Every object with regions needs `ferry flags`, and so does some part of a program that has none. `with_flags` holds biases.
fn lacks_flags(objects: &[(&Object, Sections)], with_flags: &[usize], is_whole_program: bool) -> Option<String> {
    let needs_them = |it: &Sections| it.has_regions || it.uses_devices && is_whole_program && with_flags.is_empty();
    let (object, _) = objects.iter().find(|(object, it)| needs_them(it) && !with_flags.contains(&object.bias))?;
    Some(format!("{} was not built with `ferry flags`", name_of(object)))
}

fn doubt_in_sources(survey: &Survey) -> Option<String> {
    let unread = survey.unread.first().map(|file| format!("{file} cannot be read, to see what it needs"));
    survey.needs.first().map(|need| need.text.clone()).or(unread)
}

fn name_of(object: &Object) -> String {
    object.path().unwrap_or_default().file_name().unwrap_or_default().display().to_string()
}

/// What would let a region use the wrong copy of a variable unnoticed, or depends on constructors.
fn doubt_in_binary(object: &Object, sections: &Sections) -> Option<String> {
    let tables = sections.tables();
    let doubt = if !constructed::mentioned(object, sections, &tables).is_empty() {
        "has `declare target` variables that constructors use, and the twin runs none"
    } else if !sections.has_regions {
        return None;
    } else if tables.functions.is_empty() {
        "has no offload tables to name its `declare target` variables"
    } else if object.bias == 0 {
        "is not position independent, so the host's pointers to its variables would seem to work"
    } else if object.segments(libc::PT_TLS).next().is_some() {
        "has thread-local variables, whose use in a region would go unnoticed"
    } else {
        return None;
    };
    Some(format!("{} {doubt}", name_of(object)))
}
