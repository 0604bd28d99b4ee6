//! An object's variables and their types, as its debug information has them.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use gimli::constants::*;
use gimli::{AttributeValue, DebuggingInformationEntry, EndianSlice, LittleEndian, UnitOffset};
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSection};

pub type Reader = EndianSlice<'static, LittleEndian>;

/// It is read once, and stays until the command ends.
pub struct DebugInfo {
    pub dwarf: gimli::Dwarf<Reader>,
    units: Vec<Unit>,
}

pub struct Unit {
    pub raw: gimli::Unit<Reader>,
    code: Vec<Range<u64>>,
    variables: OnceCell<Vec<Variable>>,
}

/// A debugging information entry.
#[derive(Clone, Copy)]
pub struct Die {
    pub info: &'static DebugInfo,
    pub unit: &'static Unit,
    pub offset: UnitOffset,
}

pub struct Variable {
    pub die: Die,
    /// The code in which it can be named.
    scope: Rc<[Range<u64>]>,
}

fn ranges(iter: gimli::Result<gimli::RangeIter<Reader>>) -> Vec<Range<u64>> {
    let mut iter = iter.ok();
    std::iter::from_fn(|| iter.as_mut()?.next().ok()?).map(|range| range.begin..range.end).collect()
}

impl DebugInfo {
    pub fn read(path: &Path) -> Option<&'static Self> {
        let bytes = std::fs::read(path).ok()?;
        let file = ElfFile64::<Endianness>::parse(&*bytes).ok()?;
        let section = |id: gimli::SectionId| {
            let data = file.section_by_name(id.name()).and_then(|section| section.uncompressed_data().ok());
            gimli::Result::Ok(Reader::new(data.unwrap_or_default().into_owned().leak(), LittleEndian))
        };
        let dwarf = gimli::Dwarf::load(section).ok()?;
        let mut headers = dwarf.units();
        let units = std::iter::from_fn(|| headers.next().ok()?).filter_map(|header| dwarf.unit(header).ok());
        let units = units.map(|raw| Unit { code: ranges(dwarf.unit_ranges(&raw)), raw, variables: OnceCell::new() });
        Some(Box::leak(Box::new(Self { units: units.collect(), dwarf })))
    }

    /// The first entry of each unit.
    pub fn roots(&'static self) -> impl Iterator<Item = Die> {
        self.units.iter().map(move |unit| Die { info: self, unit, offset: unit.raw.header.root_offset() })
    }

    pub fn root_at(&'static self, address: u64) -> Option<Die> {
        self.roots().find(|root| root.unit.code.iter().any(|range| range.contains(&address)))
    }
}

impl Variable {
    pub fn is_visible_at(&self, address: u64) -> bool {
        self.scope.iter().any(|range| range.contains(&address))
    }
}

impl Die {
    fn entry(self) -> Option<DebuggingInformationEntry<Reader>> {
        self.unit.raw.entry(self.offset).ok()
    }

    pub fn tag(self) -> DwTag {
        self.entry().map_or(DW_TAG_null, |entry| entry.tag())
    }

    pub fn own(self, name: DwAt) -> Option<AttributeValue<Reader>> {
        self.entry()?.attr_value(name)
    }

    /// A definition or an inlined copy leaves some attributes to its declaration. The entry that has it comes too.
    fn inherited(self, name: DwAt) -> Option<(Self, AttributeValue<Reader>)> {
        const MOST_STEPS: usize = 4;
        let origin = |die: &Self| die.follow(die.own(DW_AT_abstract_origin).or_else(|| die.own(DW_AT_specification))?);
        std::iter::successors(Some(self), origin).take(MOST_STEPS).find_map(|die| Some((die, die.own(name)?)))
    }

    pub fn follow(self, reference: AttributeValue<Reader>) -> Option<Self> {
        match reference {
            AttributeValue::UnitRef(offset) => Some(Self { offset, ..self }),
            AttributeValue::DebugInfoRef(offset) => self
                .info
                .roots()
                .find_map(|root| Some(Self { offset: offset.to_unit_offset(&root.unit.raw.header)?, ..root })),
            _ => None,
        }
    }

    pub fn name(self) -> Option<String> {
        let (die, name) = self.inherited(DW_AT_name)?;
        Some(self.info.dwarf.attr_string(&die.unit.raw, name).ok()?.to_string_lossy().into_owned())
    }

    pub fn is_artificial(self) -> bool {
        self.inherited(DW_AT_artificial).is_some()
    }

    /// Without qualifiers and aliases.
    pub fn plain_type(self) -> Option<Self> {
        const WRAPPERS: [DwTag; 5] =
            [DW_TAG_typedef, DW_TAG_const_type, DW_TAG_volatile_type, DW_TAG_restrict_type, DW_TAG_atomic_type];
        let type_of = |die: &Self| die.inherited(DW_AT_type).and_then(|(die, reference)| die.follow(reference));
        std::iter::successors(type_of(&self), type_of).take(64).find(|die| !WRAPPERS.contains(&die.tag()))
    }

    pub fn children(self) -> Vec<Self> {
        let mut children = Vec::new();
        if let Ok(mut tree) = self.unit.raw.entries_tree(Some(self.offset))
            && let Ok(mut nodes) = tree.root().map(|root| root.children())
        {
            while let Ok(Some(node)) = nodes.next() {
                children.push(Self { offset: node.entry().offset(), ..self });
            }
        }
        children
    }

    pub fn is_fortran(self) -> bool {
        let language = Self { offset: self.unit.raw.header.root_offset(), ..self }.own(DW_AT_language);
        matches!(language, Some(AttributeValue::Language(it)) if it.default_lower_bound() == Some(1) || it == DW_LANG_Fortran18)
    }

    /// All of its unit's variables and parameters that lie somewhere.
    pub fn variables(self) -> &'static [Variable] {
        self.unit.variables.get_or_init(|| {
            let (mut entries, mut variables) = (self.unit.raw.entries(), Vec::new());
            let mut scopes: Vec<(isize, Rc<[Range<u64>]>)> = Vec::new();
            while let Ok(Some(entry)) = entries.next_dfs() {
                scopes.truncate(scopes.partition_point(|(depth, _)| *depth < entry.depth()));
                if matches!(entry.tag(), gimli::DW_TAG_variable | gimli::DW_TAG_formal_parameter)
                    && entry.has_attr(DW_AT_location)
                {
                    let scope = scopes.last().map(|(_, scope)| scope.clone()).unwrap_or_default();
                    variables.push(Variable { die: Self { offset: entry.offset(), ..self }, scope });
                } else if entry.has_attr(DW_AT_low_pc) || entry.has_attr(DW_AT_ranges) {
                    scopes.push((entry.depth(), ranges(self.info.dwarf.die_ranges(&self.unit.raw, entry)).into()));
                }
            }
            variables
        })
    }
}
