"""The types of the results that the library and the client return: frozen pydantic models."""

from calibrant.schemas import base, decisions, models, monitoring, records, reports

Notice = base.Notice
Model = models.Model
Version = models.Version
Event = models.Event
Candidate = models.Candidate
SegmentEffect = models.SegmentEffect
Contest = models.Contest
HeldBack = models.HeldBack
Report = reports.Report
SegmentReport = reports.SegmentReport
Evaluation = reports.Evaluation
Summary = reports.Summary
Figures = reports.Figures
ReliabilityBin = reports.ReliabilityBin
BinnedEce = reports.BinnedEce
NoiseFloor = reports.NoiseFloor
Intervals = reports.Intervals
BrierDecomposition = reports.BrierDecomposition
Drift = monitoring.Drift
Window = monitoring.Window
Alert = monitoring.Alert
CalibrationState = monitoring.CalibrationState
SegmentState = monitoring.SegmentState
ClassifierState = monitoring.ClassifierState
TrackingState = monitoring.TrackingState
LabelDelay = monitoring.LabelDelay
Recent = monitoring.Recent
ScoreState = monitoring.ScoreState
Ingested = monitoring.Ingested
MonitorSettings = monitoring.MonitorSettings
Observation = records.Observation
ObservationPage = records.ObservationPage
Erased = records.Erased
Expected = monitoring.Expected
Thresholds = decisions.Thresholds
OperatingPoint = decisions.OperatingPoint
Backtest = decisions.Backtest
BacktestAlarm = decisions.BacktestAlarm
BacktestPeriod = decisions.BacktestPeriod
Losses = decisions.Losses
Cutoff = decisions.Cutoff
Rule = decisions.Rule
Counts = decisions.Counts
CurvePoint = reports.CurvePoint
