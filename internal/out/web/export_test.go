package web

// ExtendAlways has even a small trail's new entries checked on their own.
func (v *Viewer) ExtendAlways() { v.extendsFrom = 0 }

// Verification tells one verification of the whole trail from another.
func (v *Viewer) Verification() any {
	v.turn <- struct{}{}
	defer func() { <-v.turn }()
	return v.home.state
}
