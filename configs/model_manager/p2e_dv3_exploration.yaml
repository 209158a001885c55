# So that a preset of the original SheepRL which picks this one composes. There is no model manager here.
disabled: True
