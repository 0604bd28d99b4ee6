//! Finds the paths of members, elements and pointers that lead from a variable to some data.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;

use gimli::constants::*;
use report::live::Subject;

use super::dwarf::Die;
use super::values::{Array, Context, Dimension, Location};

/// For one variable, which may lead to all of the heap.
const MOST_VISITS: usize = 4000;
const MOST_POINTERS: u32 = 4;
/// Of an array of structures or pointers.
const MOST_ELEMENTS: u64 = 64;

/// An expression of the program's language that denotes the data, or points to it.
pub struct Path {
    pub name: String,
    pub item: Option<String>,
    /// The address of what it denotes or points to.
    pub start: u64,
    /// What lies there, and the first subscript and the count in each of its dimensions, the fastest first.
    pub element: Option<Die>,
    pub dimensions: Vec<(i64, u64)>,
}

#[derive(Clone)]
struct Node {
    name: String,
    ty: Die,
    at: Location,
    pointers: u32,
    /// What comes before a member's name.
    joint: &'static str,
    /// The member of a library's class that it is, whose name the program does not use.
    hidden: Option<String>,
}

struct Search<'a> {
    context: Context<'a>,
    bytes: Range<u64>,
    section: Range<u64>,
    block: Range<u64>,
    queue: VecDeque<Node>,
    seen: HashSet<(u64, usize)>,
    found: Vec<Path>,
}

/// Shortest first.
pub fn from(variable: Die, context: Context, subject: &Subject) -> Vec<Path> {
    let root = || {
        let at = context.locate(variable)?;
        let name = variable.name().filter(|name| !variable.is_artificial() || name == "this")?;
        let joint = if variable.is_fortran() { "%" } else { "." };
        Some(Node { name, ty: variable.plain_type()?, at, pointers: 0, joint, hidden: None })
    };
    let [bytes, section, block] =
        [&subject.bytes, &subject.section, &subject.block].map(|it| it.start as u64..it.end as u64);
    let (queue, seen, found) = (VecDeque::from_iter(root()), HashSet::new(), Vec::new());
    let mut search = Search { context, bytes, section, block, queue, seen, found };
    for _ in 0..MOST_VISITS {
        let Some(node) = search.queue.pop_front() else { break };
        search.visit(&node);
    }
    search.found
}

fn is_structure(ty: Die) -> bool {
    matches!(ty.tag(), gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type | gimli::DW_TAG_union_type)
}

fn may_lead_on(ty: Die) -> bool {
    is_structure(ty) || ty.tag() == DW_TAG_pointer_type
}

impl Search<'_> {
    fn holds(&self, start: u64, len: u64) -> bool {
        (start..start.saturating_add(len)).contains(&self.bytes.start)
    }

    /// For data of unknown length.
    fn leads_there(&self, start: u64) -> bool {
        (self.block.start..=self.bytes.start).contains(&start)
    }

    fn add(
        &mut self,
        node: &Node,
        start: u64,
        subscript: Option<String>,
        (element, dimensions): (Option<Die>, &[(i64, u64)]),
    ) {
        let name = node.name.trim_start_matches("this->");
        let item = subscript.map(|subscript| format!("{name}{subscript}"));
        self.found.push(Path { name: name.into(), item, start, element, dimensions: dimensions.into() });
    }

    fn visit(&mut self, node: &Node) -> Option<()> {
        let tag = node.ty.tag();
        let is_reference = matches!(tag, gimli::DW_TAG_reference_type | gimli::DW_TAG_rvalue_reference_type)
            || tag == DW_TAG_pointer_type && node.ty.is_fortran();
        match node.at {
            _ if is_reference => self.follow(node, Node { ty: node.ty.plain_type()?, ..node.clone() }),
            Location::Memory(at) if tag == DW_TAG_array_type => self.array(node, &self.context.array(node.ty, at)?),
            Location::Memory(at) if is_structure(node.ty) => self.structure(node, at),
            Location::Memory(at) if self.holds(at, self.context.size(node.ty)?) => {
                self.add(node, at, Some(String::new()), (Some(node.ty), &[]))
            }
            _ if tag == DW_TAG_pointer_type => self.pointer(node, self.context.number(node.at, 8)?)?,
            _ => {}
        }
        Some(())
    }

    /// `target` gets the place that `pointer` leads to.
    fn follow(&mut self, pointer: &Node, target: Node) {
        let at = self.context.number(pointer.at, 8).filter(|&at| at != 0 && pointer.pointers < MOST_POINTERS);
        if let Some(at) = at.filter(|&at| self.seen.insert((at, target.ty.offset.0))) {
            self.queue.push_back(Node { at: Location::Memory(at), pointers: pointer.pointers + 1, ..target });
        }
    }

    fn pointer(&mut self, node: &Node, start: u64) -> Option<()> {
        let ty = node.ty.plain_type();
        let size = ty.and_then(|ty| self.context.size(ty));
        let is_one_structure =
            ty.is_some_and(is_structure) && size.is_some_and(|size| self.section.end <= start.saturating_add(size));
        if self.leads_there(start) && !is_one_structure {
            let dimension = size.map(|stride| Dimension { first: 0, count: u64::MAX, stride });
            let subscript = dimension.filter(|_| node.hidden.is_none()).and_then(|it| self.span(start, it));
            self.add(node, start, subscript.map(|(first, count)| format!("[{first}:{count}]")), (ty, &[(0, u64::MAX)]));
        } else if let Some(ty) = ty.filter(|&ty| may_lead_on(ty)) {
            let target = Node { ty, hidden: None, ..node.clone() };
            match node.hidden.as_deref() {
                // A vector's other two pointers lie past its elements.
                Some("_M_finish" | "_M_end_of_storage") => {}
                hidden if is_structure(ty) && hidden != Some("_M_start") => {
                    self.follow(node, Node { joint: "->", ..target })
                }
                _ => self.follow(node, Node { name: format!("{}[0]", node.name), joint: ".", ..target }),
            }
        }
        Some(())
    }

    /// The section's first index and its count, if it is made of whole slices.
    fn span(&self, start: u64, Dimension { first, stride, .. }: Dimension) -> Option<(i64, u64)> {
        let [skipped, len] = [self.section.start.checked_sub(start)?, self.section.end - self.section.start]
            .map(|bytes| bytes.checked_div(stride).filter(|_| bytes % stride == 0));
        Some((first.checked_add_unsigned(skipped?)?, len?))
    }

    fn structure(&mut self, node: &Node, at: u64) {
        let mut is_in_member = false;
        for member in node
            .ty
            .children()
            .into_iter()
            .filter(|it| matches!(it.tag(), gimli::DW_TAG_member | gimli::DW_TAG_inheritance))
        {
            let in_union = (node.ty.tag() == DW_TAG_union_type).then_some(0);
            let offset = member.own(DW_AT_data_member_location).and_then(|it| it.udata_value()).or(in_union);
            let (Some(ty), Some(start)) = (member.plain_type(), offset.map(|offset| at.wrapping_add(offset))) else {
                continue;
            };
            let len = self.context.size(ty).unwrap_or(0);
            if self.holds(start, len) && self.bytes.end > start + len {
                continue;
            }
            is_in_member |= self.holds(start, len);
            let child = Node { ty, at: Location::Memory(start), ..node.clone() };
            let is_reserved = |name: &str| {
                name.strip_prefix('_').is_some_and(|rest| ty.is_fortran() || !rest.starts_with(char::is_lowercase))
            };
            self.queue.push_back(match member.name() {
                Some(name) if !is_reserved(&name) && !member.is_artificial() => {
                    let joint = if ty.is_fortran() { "%" } else { "." };
                    Node { name: format!("{}{}{name}", node.name, node.joint), joint, hidden: None, ..child }
                }
                hidden => Node { hidden, ..child },
            });
        }
        if !is_in_member && self.holds(at, self.context.size(node.ty).unwrap_or(0)) {
            self.add(
                node,
                at,
                Some(if node.joint == "->" { "[0:1]".into() } else { String::new() }),
                (Some(node.ty), &[]),
            );
        }
    }

    fn array(&mut self, node: &Node, array: &Array) {
        let (start, is_fortran) = (array.start, node.ty.is_fortran());
        let Some((outermost, len)) = array.outermost().zip(array.len()).filter(|_| start != 0) else {
            if self.leads_there(start) {
                self.add(node, start, Some(String::new()), (Some(array.element), &[(is_fortran.into(), u64::MAX)]));
            }
            return;
        };
        if self.holds(start, len) {
            // One byte is a stray access, which says nothing of a section.
            let is_whole = self.section.end - self.section.start == 1
                || self.section.start <= start && start + len <= self.section.end;
            let part =
                self.span(start, outermost).filter(|_| node.hidden.is_none()).map(|(first, count)| match is_fortran {
                    true => format!(
                        "({}{first}:{})",
                        ":, ".repeat(array.dimensions.iter().flatten().count() - 1),
                        first + count as i64 - 1
                    ),
                    false => format!("[{first}:{count}]"),
                });
            self.add(
                node,
                start,
                if is_whole { Some(String::new()) } else { part },
                (Some(array.element), &array.fastest_first().unwrap_or_default()),
            );
        } else if may_lead_on(array.element) && array.dimensions.iter().flatten().count() == 1 {
            self.queue.extend((0..outermost.count.min(MOST_ELEMENTS)).map(|index| {
                let subscript = outermost.first.wrapping_add_unsigned(index);
                let name = if is_fortran {
                    format!("{}({subscript})", node.name)
                } else {
                    format!("{}[{subscript}]", node.name)
                };
                Node {
                    name,
                    ty: array.element,
                    at: Location::Memory(start.wrapping_add(index * outermost.stride)),
                    hidden: None,
                    ..node.clone()
                }
            }));
        }
    }
}
