//! Follows each help that names a clause or a directive.
//!
//! A case is the body of a wrong program. `«N old»` stands for `old` there, and in the mended program for the Nth text that
//! the help quotes. The program is right if it leaves `sum` at 300.

use regex_lite::{Captures, Regex};

use super::*;

const C_PROGRAM: &str = "#include <stdlib.h>
#define EACH for (int i = 0; i < 100; i++)
struct grid { int size, *cells; };
static const int table[100] = {[0 ... 99] = 3};
int scale = 1, sum;
BEFORE
int main(void) {
    int *a = malloc(100 * sizeof *a), *b = calloc(100, sizeof *b), total = 0;
    struct grid grid = {100, a};
    EACH a[i] = 1;
    BODY
    return sum + total != 300;
}
";

const FORTRAN_PROGRAM: &str = "program help
type grid
integer, allocatable :: cells(:)
end type
type(grid) :: g
integer, allocatable :: a(:)
integer :: i, total
allocate(a(100), g%cells(100), source=1)
total = 0
BODY
if (total /= 300) stop 1
end program
";

/// In a case, `|` ends a line, `@` begins a directive, and what comes before `===` goes outside `main`.
fn assert_help_mends(name: &str, sentinel: &str, cases: &[&str]) {
    let (hole, quote) = (Regex::new(r"«(\d) ?([^»]*)»").unwrap(), Regex::new("`([^`]*)`").unwrap());
    let failure = |(index, case): (usize, &&str)| {
        let (before, body) = case.split_once("===").unwrap_or(("", case));
        let program = if name.ends_with(".c") { C_PROGRAM } else { FORTRAN_PROGRAM };
        let text = program.replace("BEFORE", before).replace("BODY", body).replace('|', "\n").replace('@', sentinel);
        let run =
            |stage: &str, text: &str| check(&build(&saved(&format!("{stage}-{index}-{name}"), text), &PLAIN), &[]);
        let (wrong, report) = run("wrong", &hole.replace_all(&text, "$2"));
        let help = report.findings.first().and_then(|finding| finding.help.clone()).unwrap_or_default();
        let quotes: Vec<String> = quote.captures_iter(&help).map(|found| found[1].to_owned()).collect();
        if quotes.is_empty() {
            return Some(format!("{case}\n{wrong}"));
        }
        let mended = hole.replace_all(&text, |hole: &Captures| quotes[hole[1].parse::<usize>().unwrap() - 1].clone());
        let (outcome, report) = run("mended", &mended);
        (!outcome.succeeded() || !report.findings.is_empty()).then(|| format!("{case}\n{wrong}\n{outcome}"))
    };
    let failures: Vec<String> = cases.iter().enumerate().filter_map(failure).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

#[test]
fn openmp_in_c() {
    let cases = [
        "@target «1 map(to: a[0:100])»|EACH a[i] += 2;|EACH sum += a[i];",
        "@target data map(to: a[0:100])|{|@target|EACH a[i] += 2;|«1»|EACH sum += a[i];}",
        "@target data map(to: a[0:100])|{EACH a[i] = 3;|«1»|@target map(total)|EACH total += a[i];}",
        "@target data map(to: a[0:100])|{|@target|EACH a[i] = 3;|«1»|@target map(always, to: a[0:100]) map(total)|EACH total += a[i];}",
        "@target «1 map(alloc: a[0:100])» map(total)|EACH total += 3 * a[i];",
        "@target «2 map(from: a[0:100])»|EACH a[i] += 2;|EACH sum += a[i];",
        "@target «1 map(from: a[0:100])»|a[0] = 201;|EACH sum += a[i];",
        "@target «1 map(tofrom: table)» map(total)|EACH total += table[i];",
        "@target «1»|EACH a[i] = 3;|EACH sum += a[i];",
        "@target map(to: grid) «1»|EACH grid.cells[i] = 3;|EACH sum += a[i];",
        "@target nowait map(a[0:100])|EACH a[i] = 3;|«1»|EACH sum += a[i];|@taskwait",
        "@target data map(to: a[0:100]) map(b[0:100])|{|@target nowait «1»|EACH a[i] = 3;|@target nowait «1»|EACH b[i] = a[i];|@taskwait|}EACH sum += b[i];",
        "@target data map(to: a[0:100])|{|@target nowait|EACH a[i] = 3;|«1»|@target map(total)|EACH total += a[i];|@taskwait|}",
        "@target data map(a[0:100])|{|@target enter data map(to: a[0:100])|@target|EACH a[i] = 3;|@target exit data «1 map(delete: a[0:100])»|}EACH sum += a[i];",
        "@target enter data map(to: a[0:100])|@target map(total)|EACH total += 3 * a[i];|«1»|free(a);",
        "int kept[100];===@target enter data map(to: kept)|@target map(total)|total = kept[7] + 300;|«1»",
        "«1»|@target map(present, to: a[0:100]) map(total)|EACH total += 3 * a[i];|@target exit data map(release: a[0:100])",
        "@target data map(to: grid, grid.cells[0:100], b[0:100])|{grid.cells = b;|@target «1» map(total)|EACH total += 3 - grid.cells[i];}",
        "«1»|int scaled(void) { return 3 * scale; }===@target map(total)|EACH total += scaled();",
        "int three(void) { return 3; }|@declare target enter(three) «1»===int (*f)(void) = three;|@target firstprivate(f) map(total)|EACH total += f();",
    ];
    assert_help_mends("openmp.c", "#pragma omp ", &cases);
}

#[test]
fn openacc_in_c() {
    let cases = [
        "@serial «1 copyin(a[0:100])»|EACH a[i] += 2;|EACH sum += a[i];",
        "@data copyin(a[0:100])|{|@serial|EACH a[i] += 2;|«1»|EACH sum += a[i];}",
        "@data copyin(a[0:100])|{EACH a[i] = 3;|«1»|@serial copy(total)|EACH total += a[i];}",
        "@data copyin(a[0:100])|{|@serial|EACH a[i] = 3;|«1»|@update device(a[0:100])|@serial copy(total)|EACH total += a[i];}",
        "@serial «1 create(a[0:100])» copy(total)|EACH total += 3 * a[i];",
        "@serial «2 copyout(a[0:100])»|EACH a[i] += 2;|EACH sum += a[i];",
        "@serial «1 copyout(a[0:100])»|a[0] = 201;|EACH sum += a[i];",
        "@serial «1 copy(table)» copy(total)|EACH total += table[i];",
        "@serial «1»|EACH a[i] = 3;|EACH sum += a[i];",
        "@enter data copyin(a[0:100])|@serial «1» copy(total)|EACH total += 3 * a[i];|@exit data delete(a[0:100])",
        "@data copyin(a[0:100])|@data copyin(grid)|{|«1»|@serial copy(total)|EACH total += 3 * grid.cells[i];}",
        "@serial async(2) copy(a[0:100])|EACH a[i] = 3;|«1»|EACH sum += a[i];|@wait",
        "@data copyin(a[0:100]) copy(b[0:100])|{|@serial async|EACH a[i] = 3;|«1»|@serial async(4)|EACH b[i] = a[i];|@wait|}EACH sum += b[i];",
        "@enter data copyin(a[0:100])|@serial async(1) present(a[0:100])|EACH a[i] = 3;|«1»|@exit data copyout(a[0:100])|EACH sum += a[i];",
        "@enter data copyin(a[0:100])|@serial present(a[0:100]) copy(total)|EACH total += 3 * a[i];|«1»|free(a);",
        "@data «1 copy(scale)»|@serial present(a[0:100]) copy(total)|EACH total += 3 * a[i];",
        "@enter data copyin(grid, b[0:100])|@enter data copyin(grid.cells[0:100])|«1»|grid.cells = b;|«2»|@serial copy(total)|EACH total += 3 - grid.cells[i];|@exit data delete(grid.cells[0:100], a[0:100])|@exit data delete(grid)",
        "void fill(void) { int work[100];|@serial async copyout(work)|EACH work[i] = 1;|«2»|}===fill();|@wait|sum = 300;",
    ];
    assert_help_mends("openacc.c", "#pragma acc ", &cases);
}

#[test]
fn fortran() {
    let openmp = [
        "@target «1 map(to: a)»|a = a + 2|@end target|total = sum(a)",
        "@target data map(to: a)|a = 3|«1»|@target map(total)|total = sum(a)|@end target|@end target data",
    ];
    assert_help_mends("openmp.f90", "!$omp ", &openmp);
    let openacc = [
        "@data copyin(g)|@data copyin(g%cells)|@serial|g%cells(:) = 3|@end serial|«1»|total = sum(g%cells)|@end data|@end data",
        "@serial «1 create(a(1:50))» copy(total)|total = 6 * sum(a(1:50))|@end serial",
    ];
    assert_help_mends("openacc.f90", "!$acc ", &openacc);
}
