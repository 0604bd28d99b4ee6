//! The text of the findings.

use events::{Cause, Failure, Origin};
use map::{HostAddr, HostRange, Model, Site};
use report::findings::{Data, Finding, Kind, Mismatch, Related, Severity};
use report::live::{self, Case, Class, Shape, Symptom};

use crate::State;
use crate::data::Block;
use crate::region::{Difference, Named, Type};
use crate::values::{Pair, Scale, each_value};

/// A fault further than this from the region's data has nothing to do with it.
const FURTHEST_OVERRUN: u64 = 1 << 30;

/// The subscripts of the value at `addr`, and how the source would write it.
fn element(Type { answer, shape }: &Type, addr: HostAddr) -> (Vec<i64>, String) {
    let Shape { start, stride, fields, dimensions } = shape;
    let (name, offset) = (answer.name.as_deref().unwrap_or("the data"), (addr.0 as u64).saturating_sub(*start));
    let Some(field) = fields.iter().rfind(|it| it.offset <= offset % stride).filter(|it| it.class != Class::Unknown)
    else {
        return (vec![offset as i64], format!("byte {offset}"));
    };
    let mut rest = offset / stride;
    let index = |(at, &(first, count)): (usize, &(i64, u64))| {
        let count = if at + 1 == dimensions.len() { u64::MAX } else { count.max(1) };
        let index;
        (index, rest) = (rest % count, rest / count);
        first + index as i64
    };
    let mut indices: Vec<i64> = dimensions.iter().enumerate().map(index).collect();
    let subscript = |indices: &[i64]| match (indices.iter().map(i64::to_string).collect::<Vec<_>>(), answer.is_fortran)
    {
        (texts, _) if texts.is_empty() => String::new(),
        (texts, true) => format!("({})", texts.join(", ")),
        (texts, false) => format!("[{}]", texts.join("][")),
    };
    if !answer.is_fortran {
        indices.reverse();
    }
    let within = ((offset % stride - field.offset) / field.size) as i64 + i64::from(answer.is_fortran);
    let member = field.name.replace("[]", &subscript(&[within]));
    let text = format!("`{name}{}{member}`", subscript(&indices));
    (indices, text)
}

fn values(pair: Pair) -> String {
    let [host, device] = pair.texts();
    format!("{host} on the host and {device} on the device")
}

impl State {
    pub fn has_reported(&self, site: Site, ty: &Type) -> bool {
        self.reported.contains(&(site, ty.answer.name.clone().unwrap_or_default()))
    }

    /// `None` if the region has had one about this data.
    fn finding(&mut self, kind: Kind, origin: Origin, host: HostRange, message: String) -> Option<Finding> {
        let variable = self.types.of(origin.site, host).answer.name.clone();
        self.reported.insert((origin.site, variable.clone().unwrap_or_default())).then_some(())?;
        let entry = self.devices[&origin.device.number()].holding(host.start);
        let mapped_at = entry.and_then(|entry| live::place_of_call(entry.mapped_at));
        let symbol = sys::source::position(host.start).map(live::place_of);
        Some(Finding {
            variable,
            data: Some(Data { start: host.start.0 as u64, bytes: host.len as u64, symbol }),
            related: Vec::from_iter(mapped_at.map(|place| Related { message: "mapped here".into(), place })),
            ..Finding::new(kind, Severity::Error, message, Vec::from_iter(live::place_of_call(origin.site)))
        })
    }

    fn publish(&mut self, finding: Finding) {
        let is_error = finding.severity == Severity::Error;
        self.log.add(finding);
        self.log.publish_counts();
        if is_error {
            live::show_error();
        }
    }

    pub fn report_difference(
        &mut self,
        origin: Origin,
        run: u64,
        named: &[Named],
        index: usize,
        difference: &Difference,
    ) {
        let (host, &Difference { first: (addr, pair), count, most }) = (named[index].item.host, difference);
        let ty = self.types.of(origin.site, host);
        if self.has_reported(origin.site, &ty) {
            return;
        }
        let ((index_of_first, first), mut total) = (element(&ty, addr), 0);
        each_value(&ty.shape, host.start.0 as u64, host.len, |_, _, _| total += 1);
        let mut message = format!("the results differ in run {run} of this region: {first} is {}", values(pair));
        if total > 1 {
            message += &format!(". {count} of {total} values differ");
        }
        if most[0] > 0.0 && pair.class != Class::Unknown {
            message += &format!(
                ", by {}{:.3e}, or {:.3e} of the value",
                if count > 1 { "up to " } else { "" },
                most[0],
                most[1]
            );
        }
        let Some(mut finding) = self.finding(Kind::Mismatch, origin, host, message) else { return };
        let [on_host, on_device] = pair.texts();
        let [most_absolute, most_relative] = most.map(|it| format!("{it:e}"));
        finding.mismatch = Some(Mismatch {
            run,
            index: index_of_first,
            host: on_host,
            device: on_device,
            count,
            total,
            most_absolute,
            most_relative,
        });
        let (region, is_openacc) = (finding.stack.first().cloned().unwrap_or_default(), origin.model == Model::OpenAcc);
        let case =
            Case { symptom: Symptom::Mismatch, region, accesses: Vec::new(), name: None, is_static: false, is_openacc };
        finding.help = match live::diagnose(case).pop() {
            Some(on_purpose) => {
                finding.severity = Severity::Warning;
                Some(on_purpose.help)
            }
            None => Some(self.likely_cause(origin, named, index, pair)),
        };
        self.publish(finding);
    }

    fn likely_cause(&mut self, origin: Origin, named: &[Named], index: usize, pair: Pair) -> String {
        let entries = &self.devices[&origin.device.number()];
        if let Some(short) = entries.source_of((pair.bits[1] >> (8 * pair.size.max(4) - 32)) as u32).map(|it| it.host) {
            let name = self.types.of(origin.site, short).answer.name.clone().unwrap_or("...".into());
            return format!(
                "the device has read just outside the {} bytes of `{name}` that are mapped: map all that the region uses",
                short.len
            );
        }
        let mut causes = Vec::new();
        for (at, Named { item, before }) in named.iter().enumerate().filter(|(_, it)| !it.before.is_empty()) {
            let (ty, mut difference) = (self.types.of(origin.site, item.host), None);
            let entries = &self.devices[&origin.device.number()];
            let bounds = self.tolerance.bounds(Scale { values: u64::MAX, terms: 1, magnitude: 0.0 });
            for (&start, Block { host, device }) in before {
                each_value(&ty.shape, item.host.start.plus(start).0 as u64, host.len(), |at, field, size| {
                    let pair = Pair::new(field.class, [&host[at..at + size], &device[at..at + size]]);
                    if !pair.agrees(&bounds) && entries.pointed_to(pair.bits[0] as u64, pair.bits[1] as u64).is_none() {
                        Difference::add(&mut difference, item.host.start.plus(start + at), pair);
                    }
                });
            }
            let was_sent = entries.holding(item.host.start).is_some_and(|entry| entry.was_sent);
            causes.extend(difference.map(|difference| ((!was_sent, at == index), ty, difference.first)));
        }
        let Some(((is_unsent, _), ty, (addr, pair))) = causes.into_iter().min_by_key(|(rank, ..)| *rank) else {
            return "both started from the same data. `ferry check` finds races and unset variables; if it is only rounding, give --rel".into();
        };
        let (item, is_openacc) =
            (ty.answer.item.as_deref().or(ty.answer.name.as_deref()).unwrap_or("..."), origin.model == Model::OpenAcc);
        let sentinel = if ty.answer.is_fortran { "!$" } else { "#pragma " };
        match (is_unsent, is_openacc) {
            (true, true) => format!(
                "the device never got the host's `{item}`. If the region reads that, send it with `copyin` or `copy`"
            ),
            (true, false) => {
                format!("the device never got the host's `{item}`. If the region reads that, map it `to` or `tofrom`")
            }
            (false, _) => {
                let update = if is_openacc { "acc update device" } else { "omp target update to" };
                format!(
                    "before the region, {} was {}. If the region reads that, send it first, with `{sentinel}{update}({item})`",
                    element(&ty, addr).1,
                    values(pair)
                )
            }
        }
    }

    /// For what the device has written beside the region's data.
    pub fn report_overruns(&mut self, origin: Origin, named: &[Named]) {
        let mut overruns = Vec::new();
        for entry in named.iter().filter_map(|it| self.devices[&origin.device.number()].holding(it.item.host.start)) {
            for &margin in &entry.margins {
                let (pattern, mut now) = (entry.margin_pattern(margin), vec![0; margin.1]);
                if origin.device.read(margin.0, &mut now) && now != pattern {
                    origin.device.write(margin.0, &pattern);
                    overruns.push((entry.host, margin.0 < entry.device));
                }
            }
        }
        overruns.iter().for_each(|&(host, is_before)| self.report_overrun(origin, host, "writes", is_before));
    }

    fn report_overrun(&mut self, origin: Origin, host: HostRange, verb: &str, is_before: bool) {
        let side = if is_before { "before" } else { "after" };
        let message = format!("the device {verb} memory {side} a section of {} bytes", host.len);
        if let Some(finding) = self.finding(Kind::OutOfBounds, origin, host, message) {
            self.publish(Finding { help: Some("map every element that the region uses".into()), ..finding });
        }
    }

    pub fn report_failure(&mut self, failure: &Failure) {
        let running = self.running.take();
        let nearest = running.as_ref().and_then(|(origin, items)| {
            let Cause::Access(addr) = failure.cause else { return None };
            let distance = |item: &&crate::data::Item| {
                addr.0.abs_diff(addr.0.clamp(item.device.0, item.device.plus(item.host.len).0))
            };
            let item = items.iter().min_by_key(distance).filter(|item| distance(item) < FURTHEST_OVERRUN)?;
            Some((*origin, item.host, addr < item.device))
        });
        match nearest {
            Some((origin, host, is_before)) => self.report_overrun(origin, host, "uses", is_before),
            None => {
                let sites = running.iter().map(|(origin, _)| origin.site).chain(failure.stack.iter().copied());
                let finding = Finding::new(
                    Kind::Crash,
                    Severity::Error,
                    failure.message.clone(),
                    sites.filter_map(live::place_of_call).collect(),
                );
                self.publish(Finding {
                    help: failure.help.clone().or(Some("`ferry check` says more about it".into())),
                    ..finding
                });
            }
        }
        self.log.blind("the program did not run to its end");
        self.log.finish();
    }
}
