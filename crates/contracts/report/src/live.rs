//! What the library asks the command while the program runs: the name of some data, which takes the debug information
//! and the program's memory as it is now, and to show an error at once.

use std::io::{Read, Write};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::LazyLock;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sys::source::{self, Position};
use sys::{HostAddr, Site};

use crate::findings::SourceLocation;
use crate::path;

/// Holds the abstract address of the command's socket.
pub const VARIABLE: &str = "FERRY_COMMAND_SOCKET";
const MOST_FRAMES: usize = 64;

static ADDRESS: LazyLock<Option<SocketAddr>> =
    LazyLock::new(|| SocketAddr::from_abstract_name(std::env::var(VARIABLE).ok()?).ok());

/// A connection carries one, on one line.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Name(Box<Question>),
    Diagnose(Box<Case>),
    /// The log has a new error.
    Show,
}

/// Some of the host's bytes.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Subject {
    /// What the name must cover. It may be that of a member.
    pub bytes: Range<usize>,
    /// The mapped section that has those.
    pub section: Range<usize>,
    /// The allocation that has that. A pointer to anywhere in it leads to the data.
    pub block: Range<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub subject: Subject,
    /// The places of the mistake, innermost first. Of several names for the data, the one that is used there is best.
    pub places: Vec<SourceLocation>,
    /// The asking thread's, innermost first.
    pub frames: Vec<Frame>,
    /// The object that the data lies in, if it is static, and its bias.
    pub holder: Option<(String, u64)>,
    /// The data's allocation is then not known.
    pub wants_shape: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Frame {
    pub object: String,
    pub bias: u64,
    /// As the linker saw it.
    pub address: u64,
    /// DWARF's canonical frame address.
    pub base: u64,
    /// By their numbers in DWARF.
    pub registers: Vec<(u16, u64)>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    pub name: Option<String>,
    /// The section as an item of a clause, where the source could have one.
    pub item: Option<String>,
    pub is_fortran: bool,
    pub shape: Option<Shape>,
}

/// The numbers in some data, which is elements of one type from `start` on.
#[derive(Serialize, Deserialize)]
pub struct Shape {
    pub start: u64,
    pub stride: u64,
    /// By their offsets in an element.
    pub fields: Vec<Field>,
    /// Each one's first subscript and its count, the fastest first. A scalar has none.
    pub dimensions: Vec<(i64, u64)>,
}

/// A number, or several in a row.
#[derive(Serialize, Deserialize)]
pub struct Field {
    pub offset: u64,
    pub class: Class,
    pub size: u64,
    pub count: u64,
    /// What follows the element's name. `[]` stands for the subscript.
    pub name: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Class {
    Signed,
    Unsigned,
    Float,
    /// The x87's long double.
    Extended,
    Unknown,
}

/// Who races.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Between {
    Lanes,
    Threads,
    Teams,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Symptom {
    /// The region has run, and its source may show what its accesses cannot.
    None,
    /// Its results are not the host's, which the source may mean them not to be.
    Mismatch,
    Unset,
    SameValue,
    Race {
        between: Between,
        /// Several threads write the data at the first access's line.
        has_writers: bool,
        /// The first access is atomic. The second is a load, which in PTX may be an atomic one too.
        is_read_beside_atomic: bool,
    },
}

/// What a kernel has done, for the source to explain.
#[derive(Serialize, Deserialize)]
pub struct Case {
    pub symptom: Symptom,
    pub region: SourceLocation,
    /// The write first. Each has whether its line is its own, and not that of the code before it.
    pub accesses: Vec<(SourceLocation, bool)>,
    /// From the host's debug information, for mapped data.
    pub name: Option<String>,
    /// An atomic store to a variable of the image is a plain one in PTX.
    pub is_static: bool,
    pub is_openacc: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Diagnosis {
    pub name: Option<String>,
    /// Where the source tells the place better than the code does.
    pub line: Option<(String, u32)>,
    pub help: String,
}

/// None if the source shows that all is well, or the command is not there.
pub fn diagnose(case: Case) -> Vec<Diagnosis> {
    exchange(|| Request::Diagnose(Box::new(case))).unwrap_or_default()
}

impl Subject {
    pub fn whole(section: Range<usize>) -> Self {
        Self { bytes: section.clone(), block: section.clone(), section }
    }
}

pub fn place_of(Position { object, address }: Position) -> SourceLocation {
    SourceLocation { object: Some(path::encode(&object)), address: Some(address as u64), ..SourceLocation::default() }
}

/// `None` in a runtime's own code.
pub fn place_of_call(site: Site) -> Option<SourceLocation> {
    source::position_of_call(site).filter(|position| !source::is_runtime(&position.object)).map(place_of)
}

/// Whether the command has started this process. The first call reads the environment.
pub fn is_served() -> bool {
    ADDRESS.is_some()
}

fn exchange<T: DeserializeOwned>(request: impl FnOnce() -> Request) -> Option<T> {
    let (mut stream, mut answer) = (UnixStream::connect_addr(ADDRESS.as_ref()?).ok()?, Vec::new());
    stream.write_all((serde_json::to_string(&request()).ok()? + "\n").as_bytes()).ok()?;
    stream.read_to_end(&mut answer).ok()?;
    serde_json::from_slice(&answer).ok()
}

/// Returns when the error has been shown.
pub fn show_error() {
    exchange::<()>(|| Request::Show);
}

pub fn name(subject: Subject, places: &[SourceLocation]) -> Answer {
    ask(subject, places, false)
}

/// With its shape.
pub fn describe(subject: Subject, places: &[SourceLocation]) -> Answer {
    ask(subject, places, true)
}

fn ask(subject: Subject, places: &[SourceLocation], wants_shape: bool) -> Answer {
    let question = || {
        let start = HostAddr(subject.bytes.start);
        let holder = source::position(start).map(|it| (path::encode(&it.object), (start.0 - it.address) as u64));
        Request::Name(Box::new(Question { subject, places: places.into(), frames: own_frames(), holder, wants_shape }))
    };
    exchange(question).unwrap_or_default()
}

/// Without those of the runtimes.
fn own_frames() -> Vec<Frame> {
    let mut calls: Vec<(Site, usize, Vec<_>)> = Vec::new();
    source::walk_frames(&mut |frame| {
        calls.push((frame.site, frame.stack_pointer, frame.registers().collect()));
        calls.len() < MOST_FRAMES
    });
    let frame = |[(site, _, registers), (_, base, _)]: &[(Site, usize, Vec<_>); 2]| {
        let Position { object, address } =
            source::position_of_call(*site).filter(|it| !source::is_runtime(&it.object))?;
        let (bias, address, base) = ((site.0 - 1 - address) as u64, address as u64, *base as u64);
        Some(Frame { object: path::encode(&object), bias, address, base, registers: registers.clone() })
    };
    calls.array_windows().filter_map(frame).collect()
}
