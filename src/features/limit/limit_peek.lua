-- Looks at limiters, which writes nothing.
local batch = require("batch")

return batch.read(require("limit_decide"))
