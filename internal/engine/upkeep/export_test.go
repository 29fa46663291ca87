package upkeep

var Tidy, CloseAndThin = tidy, closeAndThin
