"""Aliases for strings of a particular format. `index_tools.schema` has a validator for each."""

type BackendName = str
type CauseEntry = str
type CauseName = str
type CondaName = str
type CudaTargets = str
type DottedVersion = str
type DottedVersionTemplate = str
type EncodedSymbols = str
type EnvironmentValue = str
type FilePatternPairs = list[str]
type GfxTargets = str
type HeaderPath = str
type IsoDate = str
type LowerCaseKeyword = str
type PythonSource = str
type PythonTags = str
type Regex = str
type RequirementTemplate = str
type SingleGroupRegex = str
type SpecifierText = str
type VariantTemplate = str
type VersionText = str
