package verdict_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestTheManualListsExactlyTheCodesOfFindings(t *testing.T) {
	page, err := os.ReadFile("../docs/recovery.md")
	if err != nil {
		t.Fatal(err)
	}
	listed := map[string]bool{}
	for _, cell := range regexp.MustCompile("(?m)^\\| `[a-z][^|]*").FindAllString(string(page), -1) {
		for _, code := range regexp.MustCompile("`[a-z_]+`").FindAllString(cell, -1) {
			listed[strings.Trim(code, "`")] = true
		}
	}
	source := readSource(t)
	for code, place := range source.codes() {
		if !listed[code] {
			t.Errorf("%s: docs/recovery.md lacks the code %s", place, code)
		}
		delete(listed, code)
	}
	for code := range listed {
		t.Errorf("docs/recovery.md lists %s, which no finding has", code)
	}
}

// source is the packages that speak of findings, by directory.
type source struct {
	t        *testing.T
	files    *token.FileSet
	packages map[string][]*ast.File
}

func readSource(t *testing.T) source {
	s := source{t, token.NewFileSet(), map[string][]*ast.File{}}
	relevant, makesFindings := map[string]bool{}, regexp.MustCompile(`\bFinding\{|\bAllFindings\(`)
	err := filepath.WalkDir("..", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != ".." && strings.HasPrefix(entry.Name(), "."):
			return filepath.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		text, err := os.ReadFile(name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(s.files, name, text, parser.SkipObjectResolution)
		dir := filepath.Dir(name)
		s.packages[dir], relevant[dir] = append(s.packages[dir], file), relevant[dir] || makesFindings.Match(text)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for dir := range s.packages {
		if !relevant[dir] {
			delete(s.packages, dir)
		}
	}
	return s
}

func (s source) inspect(visit func(dir string, node ast.Node)) {
	for dir, files := range s.packages {
		for _, file := range files {
			ast.Inspect(file, func(node ast.Node) bool { visit(dir, node); return true })
		}
	}
}

// nameOf returns the last name in x or y.x.
func nameOf(e ast.Expr) string {
	switch e := e.(type) {
	case *ast.Ident:
		return e.Name
	case *ast.SelectorExpr:
		return e.Sel.Name
	}
	return ""
}

// symbol is a name, and its directory unless it is exported.
type symbol struct{ dir, name string }

func symbolOf(dir string, e ast.Expr) symbol {
	if ast.IsExported(nameOf(e)) {
		dir = ""
	}
	return symbol{dir, nameOf(e)}
}

// taker is a function or a struct that has a code among its values.
type taker struct{ at, values int }

func (s source) declarations() (constants map[symbol]ast.Expr, takers map[symbol]taker) {
	constants, takers = map[symbol]ast.Expr{}, map[symbol]taker{}
	declare := func(name symbol, fields *ast.FieldList) {
		var names []*ast.Ident
		required := fields.NumFields()
		for _, field := range fields.List {
			if _, variadic := field.Type.(*ast.Ellipsis); variadic {
				required--
			}
			names = append(names, field.Names...)
		}
		if at := slices.IndexFunc(names, func(name *ast.Ident) bool { return isCode(name) }); at >= 0 {
			takers[name] = taker{at, required}
		}
	}
	s.inspect(func(dir string, node ast.Node) {
		switch node := node.(type) {
		case *ast.ValueSpec:
			for i, value := range node.Values {
				constants[symbolOf(dir, node.Names[i])] = value
			}
		case *ast.FuncDecl:
			declare(symbolOf(dir, node.Name), node.Type.Params)
		case *ast.AssignStmt:
			if literal, ok := node.Rhs[0].(*ast.FuncLit); ok {
				declare(symbolOf(dir, node.Lhs[0]), literal.Type.Params)
			}
		case *ast.TypeSpec:
			if fields, ok := node.Type.(*ast.StructType); ok {
				declare(symbol{dir, node.Name.Name}, fields.Fields) // vet allows no unkeyed literal elsewhere
			}
		}
	})
	return constants, takers
}

func isCode(e ast.Expr) bool { return strings.EqualFold(nameOf(e), "code") }

// codes returns what is given to any field, variable or parameter named code. It
// fails on a value that it cannot follow, so that none slips by.
func (s source) codes() map[string]token.Position {
	constants, takers := s.declarations()
	codes := map[string]token.Position{}
	take := func(dir string, value ast.Expr) {
		if isCode(value) {
			return // counted where it was given
		}
		place := s.files.Position(value.Pos())
		if constant, ok := constants[symbolOf(dir, value)]; ok {
			value = constant
		}
		if literal, ok := value.(*ast.BasicLit); ok && literal.Kind == token.STRING {
			code, _ := strconv.Unquote(literal.Value)
			codes[code] = place
		} else {
			s.t.Errorf("%s: a code must be a literal or a constant", place)
		}
	}
	pass := func(dir string, to symbol, values []ast.Expr) {
		if t, ok := takers[to]; ok && len(values) >= t.values {
			if _, keyed := values[t.at].(*ast.KeyValueExpr); !keyed {
				take(dir, values[t.at])
			}
		}
	}
	s.inspect(func(dir string, node ast.Node) {
		switch node := node.(type) {
		case *ast.KeyValueExpr:
			if isCode(node.Key) {
				take(dir, node.Value)
			}
		case *ast.AssignStmt:
			for i, target := range node.Lhs {
				if isCode(target) {
					take(dir, node.Rhs[min(i, len(node.Rhs)-1)])
				}
			}
		case *ast.CallExpr:
			pass(dir, symbolOf(dir, node.Fun), node.Args)
		case *ast.CompositeLit:
			pass(dir, symbol{dir, nameOf(node.Type)}, node.Elts)
		}
	})
	return codes
}
